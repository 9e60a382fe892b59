temper_program(bench-worker SOURCES worker.cpp USES Temper::train CLI11::CLI11)
