riata_library(infer riata_train)
