/*
 * A server that was built against glibc before 2.26, as conda-forge's are,
 * has headers that include <xlocale.h>.  Its contents are now in <locale.h>.
 */
#include <locale.h>
