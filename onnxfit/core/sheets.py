"""The names of the artifacts that hold a job's pictures. Each sheet is a PNG and a JSON."""

BATCH = "batch"
GALLERY = "gallery"
GALLERY_FILES = (f"{GALLERY}.png", f"{GALLERY}.json")
SHEET_FILES = (f"{BATCH}.png", f"{BATCH}.json", *GALLERY_FILES)
