riata_library(model riata_ops riata_data riata_store)
