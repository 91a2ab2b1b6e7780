"""Groups Python test files into targets, since each process takes seconds to import TensorFlow."""

def group_by_folder(files, alone):
    """Returns the files of each target, by its name.

    Args:
      files: Paths relative to the package. Those in a folder make the target FOLDER_test.
      alone: Files that get a target of their own, as do those that are in no folder.
    """
    targets = {}
    for file in files:
        folder = file.rpartition("/")[0]
        name = folder + "_test" if folder and file not in alone else file.removesuffix(".py")
        targets.setdefault(name, []).append(file)
    return targets
