temper_program(bench-worker SOURCES worker.cpp USES Temper::apps CLI11::CLI11)
temper_program(bench-loader SOURCES loader.cpp USES Temper::data)
