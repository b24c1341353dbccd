"""Files: writing them whole, their schemas, and the migrations from earlier formats."""
