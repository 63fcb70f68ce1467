riata_library(report riata_store riata_text)
