CREATE TEMP TABLE unfolded AS FROM cells;
