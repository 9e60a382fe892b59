temper_library(defenses SOURCES defense.cpp pgd_at.cpp standard.cpp trades.cpp USES Temper::attacks)
