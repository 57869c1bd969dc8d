"""Records in a database and files in a folder or a bucket. Nothing else in the project knows either."""
