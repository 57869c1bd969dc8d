"""Records in a database and files in a folder. Nothing else in the project knows either."""
