// What cooperative.cu and its test agree on.
#pragma once

enum { STEPS = 6 };

enum { SOUND, ARRIVES_ALONE, LEAVES_ALONE, RELAXED, NEVER_WAITS, EXPECTS_TOO_MANY, LATER_IN_PLACE };
