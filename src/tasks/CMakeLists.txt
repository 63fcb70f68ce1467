riata_library(tasks riata_model)
