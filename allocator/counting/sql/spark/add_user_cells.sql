INSERT INTO changes FROM user_cells;
