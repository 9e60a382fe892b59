#include <temper/core/error.h>
#include <temper/core/options.h>

#include <c10/util/overloaded.h>

#include <cmath>

namespace temper {

Field& Field::at_least(double bound) {
  lowest = bound;
  return *this;
}

Field& Field::above(double bound) {
  lowest_allowed = false;
  return at_least(bound);
}

Field& Field::at_most(double bound) {
  highest = bound;
  return *this;
}

void Field::check(const std::string& label) const {
  const auto check_number = [&](auto number) {
    const auto value = static_cast<double>(number);
    const auto demand = [&](bool holds, const auto&... rule) {
      if (!holds) refuse("'", label, "' is ", number, ", but must be ", rule...);
    };
    demand(std::isfinite(value), "finite");
    demand(value >= lowest || !lowest_allowed, "at least ", lowest);
    demand(value > lowest || lowest_allowed, "above ", lowest);
    demand(value <= highest, "at most ", highest);
  };
  std::visit(c10::overloaded([&](int64_t* value) { check_number(*value); },
                             [&](double* value) { check_number(*value); },
                             [&]<class Number>(std::optional<Number>* value) {
                               if (*value) check_number(**value);
                             },
                             [&]<class Number>(std::vector<Number>* values) {
                               for (const Number value : *values) check_number(value);
                             },
                             [](std::vector<std::string>* /*words*/) {},
                             [&](std::vector<EpochRange>* ranges) {
                               for (const auto& [first, last] : *ranges) {
                                 if (first >= 1 && first <= last) continue;
                                 refuse("'", label, "' holds [", first, ", ", last,
                                        "], but a range is [first, last], counted from 1");
                               }
                             },
                             [](const auto&) {}),
             target);
}

}  // namespace temper
