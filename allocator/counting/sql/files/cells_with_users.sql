CREATE TEMP TABLE unfolded AS FROM cells UNION ALL FROM user_cells;
