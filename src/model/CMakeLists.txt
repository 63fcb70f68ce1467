riata_library(model riata_ops riata_data)
