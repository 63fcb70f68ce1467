riata_library(plan riata_infer riata_train)
