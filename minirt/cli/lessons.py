"""`minirt lessons`: writes out the course."""

from argparse import Namespace
from pathlib import Path

from minirt.core.errors import FileError, printable
from minirt.course import course_files


def main(arguments: Namespace) -> None:
    folder, files, kept = Path(arguments.folder), course_files(arguments.solutions), []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            try:
                with open(folder / name, "x", encoding="utf-8") as file:
                    file.write(text)
            except FileExistsError:
                kept.append(name)
    except OSError as error:
        raise FileError(f"cannot write the course into {folder}: {error.strerror}") from None
    print(printable(f"Wrote {len(files) - len(kept)} file(s) into {folder}. Start with `jupyter lab` there."))
    if kept:
        print(f"Left alone the {len(kept)} that were there already. Delete one to get it afresh.")
