# A script that writes OUTPUT, the C file with VERSION and the commit of the checkout at SOURCE.

set(commit "")
if(EXISTS ${SOURCE}/.git)
    execute_process(COMMAND git describe --always --dirty --abbrev=12 --exclude=*
                    WORKING_DIRECTORY ${SOURCE} OUTPUT_VARIABLE commit RESULT_VARIABLE failure
                    OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    # git refuses another user's checkout, as under `sudo cmake --build . --target install`.
    if(failure AND EXISTS ${OUTPUT})
        return()
    endif()
endif()
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT [[
#include "version/version.h"

const char version_number[] = "${VERSION}", version_commit[] = "${commit}";
]])
