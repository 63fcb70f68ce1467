riata_library(queue riata_report)
