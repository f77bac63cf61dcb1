#include "textflag.h"

// func compareAndSwap(word *byte)
TEXT ·compareAndSwap(SB), NOSPLIT, $0-8
	MOVQ word+0(FP), DI
	XORL AX, AX
	MOVL $1, CX
	LOCK
	CMPXCHGQ CX, (DI)
	RET
