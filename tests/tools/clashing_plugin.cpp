// Registers from a static initialiser, as the built-in components do, under a name that is taken.
#include <temper/core/plugin.h>
#include <temper/defenses/standard.h>

const bool kAdded = temper::defenses::defenses().add<temper::defenses::Standard>("TRADES", "");

TEMPER_PLUGIN() {}
