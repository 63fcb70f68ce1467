riata_executable(options riata_options)

# Text to tokens.
riata_executable(tokenizer riata_data)
riata_executable(preprocess riata_data)

# Shards to a model.
riata_executable(gather riata_store)

# A run to a page.
riata_executable(report riata_report)

# Runs in the queue.
riata_executable(status riata_queue)
riata_executable(cancel riata_queue)

# Training.
if(RIATA_WITH_TORCH)
  riata_executable(train riata_train)
  riata_executable(eval riata_infer)
  riata_executable(generate riata_infer)
  riata_executable(plan riata_plan)
  riata_executable(submit riata_submit)
  riata_executable(check riata_check)
endif()
