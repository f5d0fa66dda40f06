// Lets training stop at a point where it can save, on Ctrl-C, a hangup or a scheduler's signal.
#pragma once

// A second Ctrl-C ends the process at once, which still leaves a whole file.
void catch_signals(void);
// Its number, or 0.
int signal_caught(void);
