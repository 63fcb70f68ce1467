option(RIATA_FUZZ "Link the libFuzzer targets; tests/fuzz/run sets this, with Clang" OFF)

# riata_fuzzer(NAME LIBRARY...): NAME_fuzz, from NAME_fuzz.cpp. An ordinary build only compiles it.
function(riata_fuzzer name)
  if(RIATA_FUZZ)
    add_executable(${name}_fuzz ${name}_fuzz.cpp)
    target_link_options(${name}_fuzz PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name}_fuzz OBJECT ${name}_fuzz.cpp)
  endif()
  target_include_directories(${name}_fuzz PRIVATE ../unit)
  target_link_libraries(${name}_fuzz PRIVATE ${ARGN})
endfunction()

# Tokenizers.
riata_fuzzer(tokenizer riata_text)

# Records and templates.
riata_fuzzer(records riata_data)
riata_fuzzer(columns riata_data)
riata_fuzzer(jinja riata_text)
riata_fuzzer(examples riata_data)

# Stored tensors.
foreach(name pickle torch_file safetensors manifest dcp deepspeed)
  riata_fuzzer(${name} riata_store)
endforeach()
