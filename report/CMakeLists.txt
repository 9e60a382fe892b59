temper_library(report
  SOURCES chart.cpp comparison.cpp curves.cpp evaluation_page.cpp evaluation_report.cpp html.cpp
          json.cpp run_report.cpp scoreboard.cpp scoreboard_table.cpp table.cpp
  USES Temper::train)
