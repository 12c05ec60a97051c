#include "textflag.h"

#define SYS_clock_gettime 228

GLOBL seconds<>(SB), NOPTR, $8

// The runtime calls this as C's clock_gettime, with the clock in DI and the timespec in SI. Clock 0 is the wall's.
TEXT gettime<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ  $SYS_clock_gettime, AX
	SYSCALL
	TESTL DI, DI
	JNE   done
	MOVQ  seconds<>(SB), CX
	MOVQ  (CX), CX
	ADDQ  CX, (SI)

done:
	RET

// func intercept(shift *byte)
TEXT ·intercept(SB), NOSPLIT, $0-8
	MOVQ shift+0(FP), AX
	MOVQ AX, seconds<>(SB)
	LEAQ gettime<>(SB), AX
	MOVQ AX, runtime·vdsoClockgettimeSym(SB)
	RET
