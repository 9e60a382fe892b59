temper_library(eval SOURCES accuracy.cpp USES Temper::attacks Temper::data Temper::cli)
