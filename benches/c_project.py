"""A generated C project of many small files, each of which reads the system's headers."""

from pathlib import Path

MODULES, FUNCTIONS_EACH = 240, 6
MAKE = ("make", "--silent", "-j2")
PROGRAM = Path("build/program")
HEADERS = ("ctype", "errno", "inttypes", "math", "pthread", "signal", "stdio", "stdlib", "string")
MAKEFILE = f"""\
{PROGRAM}: $(patsubst src/%.c,build/%.o,$(wildcard src/*.c))
\t$(CC) -o $@ $^
build/%.o: src/%.c | build
\t$(CC) -O2 -g -Wall -MMD -c -o $@ $<
build:
\tmkdir $@
"""


def write(root: Path) -> None:
    """Its program prints one number, which depends on every function."""
    (root / "src").mkdir(parents=True)
    (root / "Makefile").write_text(MAKEFILE)
    (root / ".gitignore").write_text("/build\n")
    includes = "".join(f"#include <{name}.h>\n" for name in HEADERS)
    names = []
    for module in range(MODULES):
        numbers = range(module * FUNCTIONS_EACH, (module + 1) * FUNCTIONS_EACH)
        (root / f"src/module{module}.c").write_text(includes + "".join(map(_function, numbers)))
        names += [f"step{number}" for number in numbers]
    declarations = "".join(f"uint32_t {name}(uint32_t);\n" for name in names)
    (root / "src/main.c").write_text(f"""{includes}{declarations}
static uint32_t (*const steps[])(uint32_t) = {{{", ".join(names)}}};

int main(void) {{
    uint32_t value = 1;
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) value = steps[i](value);
    printf("%" PRIu32 "\\n", value);
}}
""")


def _function(number: int) -> str:
    return f"""
uint32_t step{number}(uint32_t value) {{
    uint32_t table[32];
    char text[16];
    for (int i = 0; i < 32; i++) table[i] = value = value * {2 * number + 69069}u + 1;
    for (int i = 1; i < 32; i++)
        for (int j = i; j > 0 && table[j - 1] > table[j]; j--) {{
            uint32_t moved = table[j];
            table[j] = table[j - 1];
            table[j - 1] = moved;
        }}
    snprintf(text, sizeof text, "%" PRIx32, table[{number % 32}]);
    for (size_t i = 0; i < strlen(text); i++) value = value * 31 + toupper(text[i]);
    return value;
}}
"""
