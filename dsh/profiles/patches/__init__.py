"""From patch files to rows. No plugin's code runs here."""
