/* Shared words, and two processors whose stores wait in a queue, as on x86.
 * No model here loads a word that the same processor stores. */
byte word[WORDS];
chan buffer[2] = [3] of { byte, byte };

#define store(cpu, at, value) buffer[cpu]!at,value
#define fence(cpu) empty(buffer[cpu])

active [2] proctype memory()
{
    byte at, value;
end:
    do
    :: d_step { buffer[_pid]?at,value; word[at] = value; at = 0; value = 0 }
    od
}
