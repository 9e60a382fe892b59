temper_library(apps
  SOURCES commands/check_device.cpp commands/commands.cpp commands/device_trial.cpp
          commands/evaluate.cpp commands/evaluate_model.cpp commands/evaluate_parts.cpp commands/train.cpp
          config/agreement.cpp config/eval_flags.cpp config/grid.cpp config/initial_model.cpp
          config/recipe_files.cpp config/recipe_reader.cpp config/recipe_rules.cpp
          config/recipe_text.cpp config/samples.cpp config/subject.cpp config/toml_fields.cpp
          process/devices.cpp process/program.cpp process/sweep.cpp process/terminal.cpp
          reports/comparison.cpp reports/curves.cpp reports/data_summary.cpp
          reports/evaluation_report.cpp reports/gate.cpp reports/html.cpp reports/listing.cpp
          reports/paper_table.cpp reports/run_report.cpp reports/scoreboard.cpp
          reports/scoreboard_table.cpp reports/stored_evaluation.cpp reports/tables.cpp
          runs/evaluation_folder.cpp runs/evaluation_run.cpp runs/outputs.cpp
          runs/rank_records.cpp runs/run_folder.cpp runs/training_run.cpp
  USES Temper::train $<TARGET_NAME_IF_EXISTS:tomlplusplus::tomlplusplus>)
target_link_libraries(temper_apps PRIVATE $<BUILD_INTERFACE:CLI11::CLI11>)

temper_program(train-robust SOURCES train_robust.cpp USES Temper::apps)
temper_program(eval-robust SOURCES eval_robust.cpp USES Temper::apps)
