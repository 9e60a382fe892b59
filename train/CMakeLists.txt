temper_library(train
  SOURCES agreement.cpp checkpoint.cpp defense_state.cpp recipe_files.cpp tally.cpp history.cpp initial_model.cpp learner.cpp optimizer.cpp
          recipe.cpp recipe_reader.cpp report.cpp run_folder.cpp schedule.cpp splits.cpp
          toml_fields.cpp training.cpp
  USES Temper::eval Temper::defenses)
temper_program(train-robust SOURCES main.cpp USES Temper::train CLI11::CLI11)
