/* The main of a fuzzkit.Program. Each input and each answer is a 32-bit length and
 * that many bytes. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void answer(const uint8_t *input, size_t size, FILE *out);

/* Takes the next word of an input. */
static inline uint64_t take_word(const uint8_t **input, size_t *size)
{
    uint64_t word;
    memcpy(&word, *input, sizeof word);
    *input += sizeof word;
    *size -= sizeof word;
    return word;
}

static inline void put_word(FILE *out, uint64_t word)
{
    fwrite(&word, sizeof word, 1, out);
}

int main(void)
{
    for (uint32_t size; fread(&size, sizeof size, 1, stdin) == 1;) {
        char *text;
        size_t length;
        uint8_t *input = malloc(size);
        FILE *out = open_memstream(&text, &length);
        if (fread(input, 1, size, stdin) != size) {
            return 1;
        }
        alarm(60); /* ends an endless loop */
        answer(input, size, out);
        alarm(0);
        fclose(out);
        fwrite(&(uint32_t){length}, sizeof(uint32_t), 1, stdout);
        fwrite(text, 1, length, stdout);
        fflush(stdout);
        free(text);
        free(input);
    }
    return 0;
}
