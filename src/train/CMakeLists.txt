riata_library(train riata_engine riata_store)
