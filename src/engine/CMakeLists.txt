riata_library(engine riata_model riata_comm)
