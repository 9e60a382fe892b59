temper_library(engine
  SOURCES agreement.cpp class_matching.cpp context.cpp devices.cpp eval_keys.cpp eval_request.cpp evaluate.cpp
          evaluation_run.cpp fitting.cpp generator_lease.cpp given_examples.cpp initial_model.cpp open_dataset.cpp
          open_model.cpp rank_records.cpp recipe_files.cpp recipe_reader.cpp recipe_rules.cpp
          run_signature.cpp train.cpp
          training_run.cpp
  USES Temper::store)
target_link_libraries(temper_engine PRIVATE $<BUILD_INTERFACE:$<TARGET_NAME_IF_EXISTS:tomlplusplus::tomlplusplus>>)
