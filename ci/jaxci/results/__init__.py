"""What a run leaves behind: the record, the JUnit file and the summary."""
