temper_library(store
  SOURCES evaluation_folder.cpp migrate.cpp numbered_folder.cpp report_reader.cpp run_folder.cpp
          state_file.cpp
  USES Temper::report)
