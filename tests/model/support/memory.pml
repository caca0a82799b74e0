/* SPDX-License-Identifier: Apache-2.0 */
/*
 * WORDS words of memory that reorders stores. A store is in flight until some load happens to see
 * it or its writer fences, so stores to different words land in any order, and after later loads.
 * Loads are not reordered, and a word has at most one store in flight.
 *
 * Use these inside an atomic step.
 */

#ifndef WIPED
#define WIPED 0
#endif

byte shown[WORDS] = WIPED;  /* what has landed */
byte latest[WORDS] = WIPED; /* what will have */
byte writer[WORDS];         /* 1 + the process whose store is in flight, or 0 */

/* A process sees its own stores at once. */
#define seen(w) (writer[w] == _pid + 1 -> latest[w] : shown[w])

inline land(w)
{
    shown[w] = latest[w];
    writer[w] = 0
}

inline store(w, value)
{
    if
    :: writer[w] && writer[w] != _pid + 1 -> shown[w] = value /* the other's will land on top */
    :: true -> shown[w] = latest[w]; latest[w] = value; writer[w] = _pid + 1
    fi
}

inline load(w, into)
{
    if
    :: writer[w] && writer[w] != _pid + 1 -> land(w)
    :: true
    fi;
    into = seen(w)
}

inline fence()
{
    d_step {
        for (k : 0 .. WORDS - 1) {
            if
            :: writer[k] == _pid + 1 -> land(k)
            :: else
            fi
        }
        skip
    }
}

/* Whether polling will give a value that passes `test`. After see(), that is seen(w). */
#define comes(w, test) (test(seen(w)) || test(latest[w]))
#define see(w, test) if :: test(seen(w)) :: writer[w] && test(latest[w]) -> land(w) fi
