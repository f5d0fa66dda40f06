#include "cli/terminal.h"

static void print_messages(Listener *listener, const Diagnostics *diagnostics)
{
    (void)listener;
    Diagnostics copy = *diagnostics;
    diagnostics_flush(&copy, stderr);
}

static void print_output(Listener *listener, const char *text)
{
    (void)listener;
    fputs(text, stdout);
}

Listener terminal_listener(void)
{
    return (Listener){.messages = print_messages, .output = print_output};
}
