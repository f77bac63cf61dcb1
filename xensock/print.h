/* Prints a line for the user. */
#ifndef XENSOCK_PRINT_H
#define XENSOCK_PRINT_H

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

/* This makes one write, so that no other output can land inside the line. fprintf does not
 * promise that: since glibc 2.37, it writes to stderr in pieces of 128 bytes. */
static inline __attribute__((format(printf, 1, 2))) void xs_print(const char *format, ...)
{
    char line[PIPE_BUF];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fputs(line, stderr);
}

#endif
