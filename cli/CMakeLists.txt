temper_library(cli SOURCES html.cpp program.cpp progress.cpp tables.cpp USES Temper::io Temper::dist)
set_source_files_properties(program.cpp PROPERTIES
  COMPILE_OPTIONS -DTEMPER_VERSION="${PROJECT_VERSION}")
