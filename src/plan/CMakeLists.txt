riata_library(plan riata_infer)
