// --tune: times the CUDA back end's candidates on a GPU, and saves the choices that are quicker.
#pragma once

#include "driver/context.h"

// Does nothing but check the options that go with it, unless --tune is given.
bool tune(Context *context);
