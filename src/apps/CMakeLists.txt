riata_executable(options riata_options)

# Text to tokens.

# Shards to a model.

# Training.
