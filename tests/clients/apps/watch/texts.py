"""Texts that Markdown is apt to alter."""

from hypothesis import strategies as st

VERBATIM = [
    "rm -rf build/*.o dist/*.o",
    "rm -rf *cache* **/*.pyc src/**/tmp/** logs/** **/x",
    "pkg/__init__.py, __init__ and _private_name_",
    "2*3*4, 2**3**4 and (a+b)**2 + (c+d)**2",
    r"C:\Users\me\.ssh \\host\share\* grep 'a\|b'",
    "+ timeout = 30\n- timeout = 5",
    "--- a/x\n+++ b/x\n-old\n+new\n-",
    "3. three\n7. seven\n12. twelve\n\n007) bond",
    ">= 5\n>>> f()",
    "a &amp; b &#106; a~~b~~c http://example.test/%41",
    "handlers[name]() and [&]( ) and ![a]()",
    "#!/bin/sh\n# rm -rf tmp\ncat a \\\n  > b",
    "+ # on\n- > off\n- ---\n\n* * * * *",
    "  x = a + b\n  ~~~~^~~\nTypeError: ****key****",
    "3c3\n< old\n---\n> new",
    "|test|passed|\n|-|-|\n|a|b|❌|",
]

_PIECES = [
    *("a", "Z", "é", "ש", "7", "12", " ", "    ", "\t", "\n", "\n\n", "\r", "\\", "&amp;", "&#55;"),
    *("*", "**", "_", "~~", "`", "\n```", "\n~~~ ", "\n# ", "\n> ", "\n- ", "\n+ ", "\n9. "),
    *("|", "\n|h|\n|-|\n|", "[", "![", "](http://b.test/%41é", ' "title"', ")", "]: ", "<", ">"),
    *("http://c.test/", "<mailto:d@e.test>", "<!-- ", "> " * 110, "- " * 60, "[" * 110, "\n---"),
    *("\n@@ -1 +1 @@", "]()"),
]
markdown = st.lists(st.sampled_from(_PIECES) | st.text(max_size=2), max_size=25).map("".join)


def lost(sent, shown):
    """The letters and digits that were sent, from the first that is not shown in its order."""
    wanted, position = [each for each in sent if each.isalnum()], 0
    for index, character in enumerate(wanted):
        if (position := shown.find(character, position) + 1) == 0:
            return "".join(wanted[index:])
    return ""
