riata_library(cluster riata_options MPI::MPI_CXX)
