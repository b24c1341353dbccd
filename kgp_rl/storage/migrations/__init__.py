"""From the files of earlier releases to today's format. No other module knows an old one."""
