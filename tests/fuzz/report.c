/* SPDX-License-Identifier: Apache-2.0 */
/* Saved reports. An input is a file that `cordee status` can be given as it is. */
#include "tests/fuzz/rig/readers.h"
#include "tests/fuzz/rig/rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    require_readable_or_refused(fill_file(data, size));
    return 0;
}
