CREATE OR REPLACE TEMP VIEW unfolded AS FROM sums WHERE phase IN (SELECT phase FROM incoming);
