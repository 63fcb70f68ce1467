riata_library(layout riata_engine)
