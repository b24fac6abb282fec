# One line a site: its name then a comma then its folder of cases or images.
